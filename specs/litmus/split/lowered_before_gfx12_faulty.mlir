// VERDICT: race
// KIND: read-after-write
// RULE: Before gfx12 the signal is lowered to a whole barrier, and a proof that needs this says so.
gpu.module @litmus [#rocdl.target<chip = "gfx1200">] {
  gpu.func @lowered_before_gfx12(%out: memref<?xi32, 1>) workgroup(%lds: memref<64xi32, 3>)
      kernel attributes {known_block_size = array<i32: 64, 1, 1>} {
    %c63 = arith.constant 63 : index
    %t = gpu.thread_id x
    %v = arith.index_cast %t : index to i32
    memref.store %v, %lds[%t] : memref<64xi32, 3>
    amdgpu.lds_barrier_signal
    %other = arith.subi %c63, %t : index
    %x = memref.load %lds[%other] : memref<64xi32, 3>
    memref.store %x, %out[%t] : memref<?xi32, 1>
    amdgpu.lds_barrier_wait
    gpu.return
  }
}
