// VERDICT: safe
// RULE: A copy races with its own wave's earlier accesses that are not complete.
gpu.module @litmus [#rocdl.target<chip = "gfx942">] {
  gpu.func @own_earlier_read(%in: memref<?xi32, 1>, %out: memref<?xi32, 1>) workgroup(%lds: memref<64xi32, 3>)
      kernel attributes {known_block_size = array<i32: 64, 1, 1>} {
    %c0 = arith.constant 0 : index
    %t = gpu.thread_id x
    %x = memref.load %lds[%t] : memref<64xi32, 3>
    memref.store %x, %out[%t] : memref<?xi32, 1>
    amdgpu.memory_counter_wait ds(0)
    amdgpu.gather_to_lds %in[%t], %lds[%c0] : i32, memref<?xi32, 1>, memref<64xi32, 3>
    gpu.return
  }
}
