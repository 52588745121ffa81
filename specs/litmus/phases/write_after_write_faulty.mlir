// VERDICT: race
// KIND: write-after-write
// RULE: Two waves that store different values to one byte need a barrier between them.
gpu.module @litmus [#rocdl.target<chip = "gfx942">] {
  gpu.func @write_after_write() workgroup(%lds: memref<128xi32, 3>)
      kernel attributes {known_block_size = array<i32: 128, 1, 1>} {
    %c64 = arith.constant 64 : index
    %t = gpu.thread_id x
    %v = arith.index_cast %t : index to i32
    %peer = arith.xori %t, %c64 : index
    memref.store %v, %lds[%t] : memref<128xi32, 3>
    memref.store %v, %lds[%peer] : memref<128xi32, 3>
    gpu.return
  }
}
