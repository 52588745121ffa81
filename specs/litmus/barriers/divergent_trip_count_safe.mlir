// VERDICT: safe
// RULE: All lanes of a wave must make the same trips through a loop with a barrier.
gpu.module @litmus [#rocdl.target<chip = "gfx942">] {
  gpu.func @divergent_trip_count()
      kernel attributes {known_block_size = array<i32: 128, 1, 1>} {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %c64 = arith.constant 64 : index
    %t = gpu.thread_id x
    %wave = arith.divui %t, %c64 : index
    scf.for %i = %c0 to %wave step %c1 {
      gpu.barrier
    }
    gpu.return
  }
}
