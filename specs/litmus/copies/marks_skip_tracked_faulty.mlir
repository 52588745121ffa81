// VERDICT: race
// KIND: read-after-write
// RULE: A wait for marks does not cover a tracked copy.
gpu.module @litmus [#rocdl.target<chip = "gfx942">] {
  gpu.func @marks_skip_tracked(%in: memref<?xi32, 1>, %out: memref<?xi32, 1>) workgroup(%lds: memref<128xi32, 3>)
      kernel attributes {known_block_size = array<i32: 128, 1, 1>} {
    %c64 = arith.constant 64 : index
    %t = gpu.thread_id x
    %peer = arith.xori %t, %c64 : index
    %base = arith.andi %t, %c64 : index
    amdgpu.gather_to_lds %in[%t], %lds[%base] : i32, memref<?xi32, 1>, memref<128xi32, 3>
    rocdl.asyncmark
    rocdl.wait.asyncmark 0
    rocdl.s.barrier
    %x = memref.load %lds[%peer] : memref<128xi32, 3>
    memref.store %x, %out[%t] : memref<?xi32, 1>
    gpu.return
  }
}
