// VERDICT: safe
// RULE: An access at the address 0x7fffffff touches nothing.
gpu.module @litmus [#rocdl.target<chip = "gfx942">] {
  llvm.mlir.global internal @shared() {addr_space = 3 : i32} : !llvm.array<128 x i32>
  gpu.func @masked_address()
      kernel attributes {known_block_size = array<i32: 128, 1, 1>} {
    %c64 = arith.constant 64 : index
    %t = gpu.thread_id x
    %wave = gpu.subgroup_id : index
    %v = arith.index_cast %wave : index to i32
    %wave0 = arith.cmpi ult, %t, %c64 : index
    %shared = llvm.mlir.addressof @shared : !llvm.ptr<3>
    %mask = arith.constant 0x7fffffff : i32
    %nowhere = llvm.inttoptr %mask : i32 to !llvm.ptr<3>
    %at = llvm.select %wave0, %shared, %nowhere : i1, !llvm.ptr<3>
    llvm.store %v, %at : i32, !llvm.ptr<3>
    gpu.return
  }
}
