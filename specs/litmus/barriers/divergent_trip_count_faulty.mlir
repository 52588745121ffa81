// VERDICT: barrier
// KIND: divergent-barrier
// RULE: All lanes of a wave must make the same trips through a loop with a barrier.
gpu.module @litmus [#rocdl.target<chip = "gfx942">] {
  gpu.func @divergent_trip_count()
      kernel attributes {known_block_size = array<i32: 128, 1, 1>} {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %lane = gpu.lane_id
    scf.for %i = %c0 to %lane step %c1 {
      gpu.barrier
    }
    gpu.return
  }
}
