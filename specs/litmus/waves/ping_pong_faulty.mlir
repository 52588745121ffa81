// VERDICT: race
// KIND: write-after-write
// RULE: An extra barrier in one wave shifts all of its later phases.
gpu.module @litmus [#rocdl.target<chip = "gfx942">] {
  gpu.func @ping_pong(%n: index, %flag: i1) workgroup(%lds: memref<128xi32, 3>)
      kernel attributes {known_block_size = array<i32: 128, 1, 1>} {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %t = gpu.thread_id x
    %v = arith.index_cast %t : index to i32
    %lane = gpu.lane_id
    scf.if %flag {
      gpu.barrier
    }
    scf.for %i = %c0 to %n step %c1 {
      memref.store %v, %lds[%lane] : memref<128xi32, 3>
      gpu.barrier
      gpu.barrier
    }
    gpu.return
  }
}
