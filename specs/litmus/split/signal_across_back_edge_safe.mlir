// VERDICT: safe
// RULE: A signal pairs with the wait of the next iteration.
gpu.module @litmus [#rocdl.target<chip = "gfx1200">] {
  gpu.func @signal_across_back_edge(%n: index, %out: memref<?xi32, 1>) workgroup(%lds: memref<64xi32, 3>)
      kernel attributes {known_block_size = array<i32: 64, 1, 1>} {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %c32 = arith.constant 32 : index
    %t = gpu.thread_id x
    %v = arith.index_cast %t : index to i32
    %peer = arith.xori %t, %c32 : index
    rocdl.s.barrier.signal id = -1
    scf.for %i = %c0 to %n step %c1 {
      rocdl.s.barrier.wait id = -1
      llvm.fence syncscope("workgroup") acquire
      memref.store %v, %lds[%t] : memref<64xi32, 3>
      gpu.barrier
      %x = memref.load %lds[%peer] : memref<64xi32, 3>
      memref.store %x, %out[%t] : memref<?xi32, 1>
      llvm.fence syncscope("workgroup") release
      rocdl.s.barrier.signal id = -1
    }
    rocdl.s.barrier.wait id = -1
    gpu.return
  }
}
