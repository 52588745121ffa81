// VERDICT: safe
// ASSUMES: LLVM waits
// RULE: LLVM waits for a tracked copy before a ds access of its own wave. That helps no other wave.
gpu.module @litmus [#rocdl.target<chip = "gfx942">] {
  gpu.func @own_tracked_copy(%in: memref<?xi32, 1>, %out: memref<?xi32, 1>) workgroup(%lds: memref<128xi32, 3>)
      kernel attributes {known_block_size = array<i32: 128, 1, 1>} {
    %c64 = arith.constant 64 : index
    %t = gpu.thread_id x
    %peer = arith.xori %t, %c64 : index
    %base = arith.andi %t, %c64 : index
    amdgpu.gather_to_lds %in[%t], %lds[%base] : i32, memref<?xi32, 1>, memref<128xi32, 3>
    rocdl.s.barrier
    %x = memref.load %lds[%t] : memref<128xi32, 3>
    memref.store %x, %out[%t] : memref<?xi32, 1>
    gpu.return
  }
}
