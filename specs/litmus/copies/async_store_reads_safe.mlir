// VERDICT: safe
// RULE: An async store reads LDS until it is complete.
gpu.module @litmus [#rocdl.target<chip = "gfx1250">] {
  llvm.mlir.global internal @shared() {addr_space = 3 : i32} : !llvm.array<64 x i32>
  gpu.func @async_store_reads(%src: !llvm.ptr<1>)
      kernel attributes {known_block_size = array<i32: 64, 1, 1>} {
    %t = gpu.thread_id x
    %v = arith.index_cast %t : index to i32
    %shared = llvm.mlir.addressof @shared : !llvm.ptr<3>
    %own = llvm.getelementptr %shared[%v] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, i32
    rocdl.global.store.async.from.lds.b32 %src, %own, 0, 0 : !llvm.ptr<1>, !llvm.ptr<3>
    rocdl.s.wait.asynccnt 0
    llvm.store %v, %own : i32, !llvm.ptr<3>
    gpu.return
  }
}
