// VERDICT: safe
// RULE: A barrier must be reached by all lanes of a wave or by none.
gpu.module @litmus [#rocdl.target<chip = "gfx942">] {
  gpu.func @divergent()
      kernel attributes {known_block_size = array<i32: 128, 1, 1>} {
    %c64 = arith.constant 64 : index
    %t = gpu.thread_id x
    %some = arith.cmpi ult, %t, %c64 : index
    scf.if %some {
      gpu.barrier
    }
    gpu.return
  }
}
