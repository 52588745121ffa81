// VERDICT: barrier
// KIND: wait-without-signal
// RULE: Each wait needs a signal before it.
gpu.module @litmus [#rocdl.target<chip = "gfx1200">] {
  gpu.func @wait_without_signal(%flag: i1)
      kernel attributes {known_block_size = array<i32: 64, 1, 1>} {
    scf.if %flag {
      rocdl.s.barrier.signal id = -1
    }
    rocdl.s.barrier.wait id = -1
    gpu.return
  }
}
