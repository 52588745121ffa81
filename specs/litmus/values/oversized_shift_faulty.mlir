// VERDICT: race
// KIND: read-after-write
// RULE: A shift by the width or more gives an arbitrary value.
gpu.module @litmus [#rocdl.target<chip = "gfx942">] {
  gpu.func @oversized_shift(%out: memref<?xi32, 1>) workgroup(%lds: memref<128xi32, 3>)
      kernel attributes {known_block_size = array<i32: 128, 1, 1>} {
    %c64 = arith.constant 64 : index
    %k32 = arith.constant 32 : i32
    %t = gpu.thread_id x
    %v = arith.index_cast %t : index to i32
    %zero = arith.shrui %v, %k32 : i32
    %wide = arith.index_castui %zero : i32 to index
    %bits = arith.andi %wide, %c64 : index
    %from = arith.xori %t, %bits : index
    memref.store %v, %lds[%t] : memref<128xi32, 3>
    %x = memref.load %lds[%from] : memref<128xi32, 3>
    memref.store %x, %out[%t] : memref<?xi32, 1>
    gpu.return
  }
}
