// VERDICT: safe
// RULE: Two lanes of one store may hit one byte only with the same value.
gpu.module @litmus [#rocdl.target<chip = "gfx942">] {
  gpu.func @lanes_of_one_store(%in: memref<?xi32, 1>, %out: memref<?xi32, 1>) workgroup(%lds: memref<128xi32, 3>)
      kernel attributes {known_block_size = array<i32: 128, 1, 1>} {
    %t = gpu.thread_id x
    %wave = gpu.subgroup_id : index
    %v = arith.index_cast %wave : index to i32
    memref.store %v, %lds[%wave] : memref<128xi32, 3>
    gpu.return
  }
}
