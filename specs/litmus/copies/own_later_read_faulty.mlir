// VERDICT: race
// KIND: read-after-write
// RULE: An async copy races with its own wave's reads until it is complete.
gpu.module @litmus [#rocdl.target<chip = "gfx942">] {
  gpu.func @own_later_read(%in: memref<?xi32, 1>, %out: memref<?xi32, 1>) workgroup(%lds: memref<64xi32, 3>)
      kernel attributes {known_block_size = array<i32: 64, 1, 1>} {
    %c0 = arith.constant 0 : index
    %t = gpu.thread_id x
    amdgpu.gather_to_lds async %in[%t], %lds[%c0] : i32, memref<?xi32, 1>, memref<64xi32, 3>
    rocdl.asyncmark
    %x = memref.load %lds[%t] : memref<64xi32, 3>
    memref.store %x, %out[%t] : memref<?xi32, 1>
    gpu.return
  }
}
