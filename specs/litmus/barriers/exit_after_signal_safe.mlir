// VERDICT: safe
// RULE: A wave must not exit between a signal and its wait.
gpu.module @litmus [#rocdl.target<chip = "gfx1200">] {
  gpu.func @exit_after_signal()
      kernel attributes {known_block_size = array<i32: 64, 1, 1>} {
    rocdl.s.barrier.signal id = -1
    rocdl.s.barrier.wait id = -1
    gpu.return
  }
}
