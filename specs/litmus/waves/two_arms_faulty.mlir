// VERDICT: race
// KIND: read-after-write
// RULE: The arms of one branch have no order for the lanes of a wave. Two branches run in program order.
gpu.module @litmus [#rocdl.target<chip = "gfx942">] {
  gpu.func @two_arms(%in: memref<?xi32, 1>, %out: memref<?xi32, 1>) workgroup(%lds: memref<128xi32, 3>)
      kernel attributes {known_block_size = array<i32: 64, 1, 1>} {
    %c32 = arith.constant 32 : index
    %t = gpu.thread_id x
    %v = arith.index_cast %t : index to i32
    %peer = arith.xori %t, %c32 : index
    %is_low = arith.cmpi ult, %t, %c32 : index
    %is_high = arith.cmpi uge, %t, %c32 : index
    scf.if %is_low {
      memref.store %v, %lds[%t] : memref<128xi32, 3>
      llvm.fence syncscope("wavefront") release
    } else {
      llvm.fence syncscope("wavefront") acquire
      %x = memref.load %lds[%peer] : memref<128xi32, 3>
      memref.store %x, %out[%t] : memref<?xi32, 1>
    }
    gpu.return
  }
}
