// VERDICT: unknown
// RULE: Only id -1 is the workgroup barrier.
gpu.module @litmus [#rocdl.target<chip = "gfx1250">] {
  gpu.func @other_id(%out: memref<?xi32, 1>) workgroup(%lds: memref<64xi32, 3>)
      kernel attributes {known_block_size = array<i32: 64, 1, 1>} {
    %c32 = arith.constant 32 : index
    %t = gpu.thread_id x
    %v = arith.index_cast %t : index to i32
    %peer = arith.xori %t, %c32 : index
    memref.store %v, %lds[%t] : memref<64xi32, 3>
    llvm.fence syncscope("workgroup") release
    rocdl.s.barrier.signal id = -3
    rocdl.s.barrier.wait id = -3
    llvm.fence syncscope("workgroup") acquire
    %x = memref.load %lds[%peer] : memref<64xi32, 3>
    memref.store %x, %out[%t] : memref<?xi32, 1>
    gpu.return
  }
}
