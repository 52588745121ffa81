// VERDICT: race
// KIND: read-after-write
// RULE: A wait for marks completes only the stages that it names.
gpu.module @litmus [#rocdl.target<chip = "gfx1250">] {
  gpu.func @mark_wait_stages(%in: memref<?xi32, 1>, %out: memref<?xi32, 1>) workgroup(%lds: memref<128xi32, 3>)
      kernel attributes {known_block_size = array<i32: 128, 1, 1>} {
    %t = gpu.thread_id x
    amdgpu.global_load_async_to_lds %in[%t], %lds[%t] : i32, memref<?xi32, 1>, memref<128xi32, 3>
    rocdl.asyncmark
    rocdl.wait.asyncmark 0 stages = tensor|buffer_global_load
    %x = memref.load %lds[%t] : memref<128xi32, 3>
    memref.store %x, %out[%t] : memref<?xi32, 1>
    gpu.return
  }
}
