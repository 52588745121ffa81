// VERDICT: safe
// RULE: A scheduling hint neither synchronises nor completes anything.
gpu.module @litmus [#rocdl.target<chip = "gfx942">] {
  gpu.func @hints_order_nothing(%out: memref<?xi32, 1>) workgroup(%lds: memref<128xi32, 3>)
      kernel attributes {known_block_size = array<i32: 128, 1, 1>} {
    %c64 = arith.constant 64 : index
    %t = gpu.thread_id x
    %v = arith.index_cast %t : index to i32
    %peer = arith.xori %t, %c64 : index
    memref.store %v, %lds[%t] : memref<128xi32, 3>
    llvm.fence syncscope("workgroup") release
    rocdl.s.barrier
    llvm.fence syncscope("workgroup") acquire
    %x = memref.load %lds[%peer] : memref<128xi32, 3>
    memref.store %x, %out[%t] : memref<?xi32, 1>
    gpu.return
  }
}
