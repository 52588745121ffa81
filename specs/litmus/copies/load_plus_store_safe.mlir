// VERDICT: safe
// RULE: Before gfx12 the load and store clauses of a wait add up to one vmcnt.
gpu.module @litmus [#rocdl.target<chip = "gfx942">] {
  gpu.func @load_plus_store(%in: memref<?xi32, 1>, %out: memref<?xi32, 1>) workgroup(%lds: memref<2x128xi32, 3>)
      kernel attributes {known_block_size = array<i32: 128, 1, 1>} {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %c64 = arith.constant 64 : index
    %t = gpu.thread_id x
    %peer = arith.xori %t, %c64 : index
    %base = arith.andi %t, %c64 : index
    amdgpu.gather_to_lds %in[%t], %lds[%c0, %base] : i32, memref<?xi32, 1>, memref<2x128xi32, 3>
    amdgpu.gather_to_lds %in[%t], %lds[%c1, %base] : i32, memref<?xi32, 1>, memref<2x128xi32, 3>
    amdgpu.memory_counter_wait load(1) store(0)
    rocdl.s.barrier
    %x = memref.load %lds[%c0, %peer] : memref<2x128xi32, 3>
    memref.store %x, %out[%t] : memref<?xi32, 1>
    gpu.return
  }
}
