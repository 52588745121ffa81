// VERDICT: safe
// RULE: An atomic load may give each wave another value.
gpu.module @litmus [#rocdl.target<chip = "gfx942">] {
  gpu.func @atomic_load(%in: !llvm.ptr<1>, %out: !llvm.ptr<1>) workgroup(%lds: memref<128xi32, 3>)
      kernel attributes {known_block_size = array<i32: 128, 1, 1>} {
    %t = gpu.thread_id x
    %v = arith.index_cast %t : index to i32
    %x = llvm.load %in : !llvm.ptr<1> -> i32
    %c0 = arith.constant 0 : index
    memref.store %x, %lds[%c0] : memref<128xi32, 3>
    gpu.return
  }
}
