// VERDICT: race
// KIND: read-after-write
// RULE: A ds wait for a count other than zero completes nothing that the IR can name.
gpu.module @litmus [#rocdl.target<chip = "gfx942">] {
  gpu.func @nonzero_ds_wait(%out: memref<?xi32, 1>) workgroup(%lds: memref<128xi32, 3>)
      kernel attributes {known_block_size = array<i32: 128, 1, 1>} {
    %c64 = arith.constant 64 : index
    %t = gpu.thread_id x
    %v = arith.index_cast %t : index to i32
    %peer = arith.xori %t, %c64 : index
    memref.store %v, %lds[%t] : memref<128xi32, 3>
    %x = memref.load %lds[%t] : memref<128xi32, 3>
    memref.store %x, %out[%t] : memref<?xi32, 1>
    amdgpu.memory_counter_wait ds(1)
    rocdl.s.barrier
    %x1 = memref.load %lds[%peer] : memref<128xi32, 3>
    memref.store %x1, %out[%t] : memref<?xi32, 1>
    gpu.return
  }
}
