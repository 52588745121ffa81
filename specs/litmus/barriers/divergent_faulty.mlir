// VERDICT: barrier
// KIND: divergent-barrier
// RULE: A barrier must be reached by all lanes of a wave or by none.
gpu.module @litmus [#rocdl.target<chip = "gfx942">] {
  gpu.func @divergent()
      kernel attributes {known_block_size = array<i32: 128, 1, 1>} {
    %c63 = arith.constant 63 : index
    %t = gpu.thread_id x
    %some = arith.cmpi ult, %t, %c63 : index
    scf.if %some {
      gpu.barrier
    }
    gpu.return
  }
}
