// VERDICT: race
// KIND: write-after-write
// RULE: Two stores of the same bytes do not conflict.
gpu.module @litmus [#rocdl.target<chip = "gfx942">] {
  gpu.func @same_value() workgroup(%lds: memref<128xi32, 3>)
      kernel attributes {known_block_size = array<i32: 128, 1, 1>} {
    %c0 = arith.constant 0 : index
    %t = gpu.thread_id x
    %v = arith.index_cast %t : index to i32
    memref.store %v, %lds[%c0] : memref<128xi32, 3>
    gpu.return
  }
}
