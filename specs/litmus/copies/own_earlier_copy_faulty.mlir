// VERDICT: race
// KIND: write-after-write
// RULE: Two copies of one wave to the same bytes need a wait between them.
gpu.module @litmus [#rocdl.target<chip = "gfx942">] {
  gpu.func @own_earlier_copy(%in: memref<?xi32, 1>) workgroup(%lds: memref<64xi32, 3>)
      kernel attributes {known_block_size = array<i32: 64, 1, 1>} {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %t = gpu.thread_id x
    %neighbour = arith.xori %t, %c1 : index
    amdgpu.gather_to_lds %in[%t], %lds[%c0] : i32, memref<?xi32, 1>, memref<64xi32, 3>
    amdgpu.gather_to_lds %in[%neighbour], %lds[%c0] : i32, memref<?xi32, 1>, memref<64xi32, 3>
    gpu.return
  }
}
