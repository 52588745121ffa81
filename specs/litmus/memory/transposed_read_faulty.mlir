// VERDICT: race
// RULE: A transposed read takes eight adjacent bytes at each lane's own address.
gpu.module @litmus [#rocdl.target<chip = "gfx950">] {
  llvm.mlir.global internal @shared() {addr_space = 3 : i32} : !llvm.array<128 x i32>
  gpu.func @transposed_read(%src: !llvm.ptr<1>)
      kernel attributes {known_block_size = array<i32: 128, 1, 1>} {
    %c64 = arith.constant 64 : index
    %t = gpu.thread_id x
    %v = arith.constant 1 : i32
    %wave0 = arith.cmpi ult, %t, %c64 : index
    %shared = llvm.mlir.addressof @shared : !llvm.ptr<3>
    scf.if %wave0 {
      %x = rocdl.ds.read.tr16.b64 %shared : !llvm.ptr<3> -> vector<4xf16>
      llvm.store %x, %src : vector<4xf16>, !llvm.ptr<1>
    } else {
      %at = llvm.getelementptr %shared[1] : (!llvm.ptr<3>) -> !llvm.ptr<3>, i32
      llvm.store %v, %at : i32, !llvm.ptr<3>
    }
    gpu.return
  }
}
