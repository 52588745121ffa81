// VERDICT: safe
// RULE: A copy of one byte a lane still writes a slot of four.
gpu.module @litmus [#rocdl.target<chip = "gfx942">] {
  llvm.mlir.global internal @shared() {addr_space = 3 : i32} : !llvm.array<128 x i32>
  gpu.func @whole_slot(%src: !llvm.ptr<1>)
      kernel attributes {known_block_size = array<i32: 128, 1, 1>} {
    %c64 = arith.constant 64 : index
    %t = gpu.thread_id x
    %wave0 = arith.cmpi ult, %t, %c64 : index
    %shared = llvm.mlir.addressof @shared : !llvm.ptr<3>
    scf.if %wave0 {
      rocdl.load.to.lds %src, %shared, 1, 0, 0 : !llvm.ptr<1>
    } else {
      %at = llvm.getelementptr %shared[256] : (!llvm.ptr<3>) -> !llvm.ptr<3>, i8
      %x = llvm.load %at : !llvm.ptr<3> -> i8
      llvm.store %x, %src : i8, !llvm.ptr<1>
    }
    gpu.return
  }
}
