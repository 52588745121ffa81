// VERDICT: safe
// RULE: An access between a signal and its wait also meets those after the wait.
gpu.module @litmus [#rocdl.target<chip = "gfx1200">] {
  gpu.func @window_spans_two_phases(%out: memref<?xi32, 1>) workgroup(%lds: memref<64xi32, 3>)
      kernel attributes {known_block_size = array<i32: 64, 1, 1>} {
    %c32 = arith.constant 32 : index
    %t = gpu.thread_id x
    %v = arith.index_cast %t : index to i32
    %peer = arith.xori %t, %c32 : index
    rocdl.s.barrier.signal id = -1
    %x = memref.load %lds[%peer] : memref<64xi32, 3>
    memref.store %x, %out[%t] : memref<?xi32, 1>
    llvm.fence syncscope("workgroup") release
    rocdl.s.barrier.wait id = -1
    gpu.barrier
    memref.store %v, %lds[%t] : memref<64xi32, 3>
    gpu.return
  }
}
