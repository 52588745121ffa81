// VERDICT: race
// KIND: read-after-write
// RULE: Two views of one buffer share its bytes.
gpu.module @litmus [#rocdl.target<chip = "gfx942">] {
  gpu.func @views_alias(%out: memref<?xi32, 1>) workgroup(%lds: memref<1024xi8, 3>)
      kernel attributes {known_block_size = array<i32: 128, 1, 1>} {
    %c0 = arith.constant 0 : index
    %c256 = arith.constant 256 : index
    %t = gpu.thread_id x
    %v = arith.index_cast %t : index to i32
    %low = memref.view %lds[%c0][] : memref<1024xi8, 3> to memref<128xi32, 3>
    %high = memref.view %lds[%c256][] : memref<1024xi8, 3> to memref<128xi32, 3>
    memref.store %v, %low[%t] : memref<128xi32, 3>
    %x = memref.load %high[%t] : memref<128xi32, 3>
    memref.store %x, %out[%t] : memref<?xi32, 1>
    gpu.return
  }
}
