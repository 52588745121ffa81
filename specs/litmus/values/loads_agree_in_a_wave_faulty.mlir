// VERDICT: barrier
// KIND: divergent-barrier
// RULE: Loads of one address agree within one instruction of a wave; loads of several need not.
gpu.module @litmus [#rocdl.target<chip = "gfx942">] {
  gpu.func @loads_agree_in_a_wave(%in: memref<?xi32, 1>, %out: memref<?xi32, 1>)
      kernel attributes {known_block_size = array<i32: 128, 1, 1>} {
    %k0 = arith.constant 0 : i32
    %t = gpu.thread_id x
    %v = arith.index_cast %t : index to i32
    %y = memref.load %in[%t] : memref<?xi32, 1>
    memref.store %v, %out[%t] : memref<?xi32, 1>
    %some = arith.cmpi eq, %y, %k0 : i32
    scf.if %some {
      gpu.barrier
    }
    gpu.return
  }
}
