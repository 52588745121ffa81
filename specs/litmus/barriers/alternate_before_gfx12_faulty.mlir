// VERDICT: barrier
// KIND: wait-without-signal
// RULE: The halves must alternate even on a chip that lowers the wait to nothing.
gpu.module @litmus [#rocdl.target<chip = "gfx942">] {
  gpu.func @alternate_before_gfx12()
      kernel attributes {known_block_size = array<i32: 128, 1, 1>} {
    amdgpu.lds_barrier_signal
    amdgpu.lds_barrier_wait
    amdgpu.lds_barrier_wait
    gpu.return
  }
}
