// VERDICT: safe
// RULE: A release fence of system scope completes tracked copies, unless it is tagged for LDS alone.
gpu.module @litmus [#rocdl.target<chip = "gfx942">] {
  gpu.func @system_fence(%in: memref<?xi32, 1>, %out: memref<?xi32, 1>) workgroup(%lds: memref<128xi32, 3>)
      kernel attributes {known_block_size = array<i32: 128, 1, 1>} {
    %c64 = arith.constant 64 : index
    %t = gpu.thread_id x
    %peer = arith.xori %t, %c64 : index
    %base = arith.andi %t, %c64 : index
    amdgpu.gather_to_lds %in[%t], %lds[%base] : i32, memref<?xi32, 1>, memref<128xi32, 3>
    llvm.fence release
    rocdl.s.barrier
    %x = memref.load %lds[%peer] : memref<128xi32, 3>
    memref.store %x, %out[%t] : memref<?xi32, 1>
    gpu.return
  }
}
