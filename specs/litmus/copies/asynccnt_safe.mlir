// VERDICT: safe
// RULE: On gfx1250 only a wait for asynccnt completes a copy.
gpu.module @litmus [#rocdl.target<chip = "gfx1250">] {
  llvm.mlir.global internal @shared() {addr_space = 3 : i32} : !llvm.array<64 x i32>
  gpu.func @asynccnt(%out: memref<?xi32, 1>, %src: !llvm.ptr<1>)
      kernel attributes {known_block_size = array<i32: 64, 1, 1>} {
    %t = gpu.thread_id x
    %v = arith.index_cast %t : index to i32
    %shared = llvm.mlir.addressof @shared : !llvm.ptr<3>
    %own = llvm.getelementptr %shared[%v] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, i32
    rocdl.global.load.async.to.lds.b32 %src, %own, 0, 0 : !llvm.ptr<1>, !llvm.ptr<3>
    rocdl.s.wait.asynccnt 0
    gpu.barrier
    %x = llvm.load %shared : !llvm.ptr<3> -> i32
    memref.store %x, %out[%t] : memref<?xi32, 1>
    gpu.return
  }
}
