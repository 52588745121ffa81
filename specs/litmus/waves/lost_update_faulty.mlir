// VERDICT: race
// KIND: write-after-read
// RULE: Two lanes that both update a byte which they have read lose an update, even with equal values.
gpu.module @litmus [#rocdl.target<chip = "gfx942">] {
  gpu.func @lost_update(%in: memref<?xi32, 1>, %out: memref<?xi32, 1>) workgroup(%lds: memref<128xi32, 3>)
      kernel attributes {known_block_size = array<i32: 64, 1, 1>} {
    %c1 = arith.constant 1 : i32
    %c63 = arith.constant 63 : index
    %t = gpu.thread_id x
    %data = memref.load %in[%t] : memref<?xi32, 1>
    %index = arith.index_cast %data : i32 to index
    %bin = arith.andi %index, %c63 : index
    %old = memref.load %lds[%bin] : memref<128xi32, 3>
    %new = arith.addi %old, %c1 : i32
    memref.store %new, %lds[%bin] : memref<128xi32, 3>
    gpu.return
  }
}
