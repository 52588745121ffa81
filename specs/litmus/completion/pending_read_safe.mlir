// VERDICT: safe
// RULE: A read too is unfinished at a bare barrier, even if its value was used.
gpu.module @litmus [#rocdl.target<chip = "gfx942">] {
  gpu.func @pending_read(%out: memref<?xi32, 1>) workgroup(%lds: memref<128xi32, 3>)
      kernel attributes {known_block_size = array<i32: 128, 1, 1>} {
    %c64 = arith.constant 64 : index
    %t = gpu.thread_id x
    %v = arith.index_cast %t : index to i32
    %peer = arith.xori %t, %c64 : index
    %x = memref.load %lds[%peer] : memref<128xi32, 3>
    memref.store %x, %out[%t] : memref<?xi32, 1>
    rocdl.barrier
    memref.store %v, %lds[%t] : memref<128xi32, 3>
    gpu.return
  }
}
