// VERDICT: safe
// FLAGS: --assume in-bounds
// ASSUMES: --assume in-bounds
// RULE: --assume in-bounds applies only if some argument satisfies it.
gpu.module @litmus [#rocdl.target<chip = "gfx942">] {
  gpu.func @satisfiable_assumption(%n: index, %out: memref<?xi32, 1>) workgroup(%lds: memref<128xi32, 3>)
      kernel attributes {known_block_size = array<i32: 128, 1, 1>} {
    %t = gpu.thread_id x
    %index = arith.addi %t, %n : index
    %x = memref.load %lds[%index] : memref<128xi32, 3>
    memref.store %x, %out[%t] : memref<?xi32, 1>
    gpu.return
  }
}
