// VERDICT: safe
// ASSUMES: no store through another argument
// RULE: Plain loads agree unless a store through the same argument can fall between them.
gpu.module @litmus [#rocdl.target<chip = "gfx942">] {
  gpu.func @store_between_loads(%in: !llvm.ptr<1>, %out: !llvm.ptr<1>) workgroup(%lds: memref<128xi32, 3>)
      kernel attributes {known_block_size = array<i32: 128, 1, 1>} {
    %t = gpu.thread_id x
    %v = arith.index_cast %t : index to i32
    %x = llvm.load %in : !llvm.ptr<1> -> i32
    llvm.store %v, %out : i32, !llvm.ptr<1>
    %c0 = arith.constant 0 : index
    memref.store %x, %lds[%c0] : memref<128xi32, 3>
    gpu.return
  }
}
