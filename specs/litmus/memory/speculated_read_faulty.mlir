// VERDICT: race
// KIND: read-after-write
// RULE: A read that only feeds a select counts only where it is chosen.
gpu.module @litmus [#rocdl.target<chip = "gfx942">] {
  gpu.func @speculated_read(%out: memref<?xi32, 1>) workgroup(%lds: memref<128xi32, 3>)
      kernel attributes {known_block_size = array<i32: 128, 1, 1>} {
    %c64 = arith.constant 64 : index
    %t = gpu.thread_id x
    %v = arith.index_cast %t : index to i32
    %lane = gpu.lane_id
    %wave0 = arith.cmpi ult, %t, %c64 : index
    scf.if %wave0 {
      memref.store %v, %lds[%t] : memref<128xi32, 3>
    }
    %x = memref.load %lds[%lane] : memref<128xi32, 3>
    %y = arith.select %wave0, %v, %x : i32
    memref.store %y, %out[%t] : memref<?xi32, 1>
    gpu.return
  }
}
