// VERDICT: safe
// RULE: A copy writes from the base of its first active lane, whatever the other lanes pass.
gpu.module @litmus [#rocdl.target<chip = "gfx942">] {
  gpu.func @first_lane_base(%in: memref<?xi32, 1>, %out: memref<?xi32, 1>) workgroup(%lds: memref<256xi32, 3>)
      kernel attributes {known_block_size = array<i32: 128, 1, 1>} {
    %c2 = arith.constant 2 : index
    %c64 = arith.constant 64 : index
    %t = gpu.thread_id x
    %wave0 = arith.cmpi ult, %t, %c64 : index
    %start = arith.muli %t, %c2 : index
    amdgpu.gather_to_lds %in[%t], %lds[%start] : i32, memref<?xi32, 1>, memref<256xi32, 3>
    amdgpu.memory_counter_wait load(0)
    scf.if %wave0 {
      %x = memref.load %lds[%t] : memref<256xi32, 3>
      memref.store %x, %out[%t] : memref<?xi32, 1>
    }
    gpu.return
  }
}
