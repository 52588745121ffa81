// VERDICT: race
// KIND: read-after-write
// RULE: An inactive lane of a copy writes nothing.
gpu.module @litmus [#rocdl.target<chip = "gfx942">] {
  gpu.func @inactive_lane(%in: memref<?xi32, 1>, %out: memref<?xi32, 1>) workgroup(%lds: memref<128xi32, 3>)
      kernel attributes {known_block_size = array<i32: 128, 1, 1>} {
    %c0 = arith.constant 0 : index
    %c32 = arith.constant 32 : index
    %c33 = arith.constant 33 : index
    %c64 = arith.constant 64 : index
    %t = gpu.thread_id x
    %wave1 = arith.cmpi uge, %t, %c64 : index
    %copies = arith.cmpi ult, %t, %c33 : index
    scf.if %copies {
      amdgpu.gather_to_lds %in[%t], %lds[%c0] : i32, memref<?xi32, 1>, memref<128xi32, 3>
    }
    scf.if %wave1 {
      %x = memref.load %lds[%c32] : memref<128xi32, 3>
      memref.store %x, %out[%t] : memref<?xi32, 1>
    }
    gpu.return
  }
}
