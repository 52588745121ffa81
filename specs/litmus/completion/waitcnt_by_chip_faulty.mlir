// VERDICT: race
// KIND: read-after-write
// RULE: The bits 49279 are lgkmcnt(0) on gfx10, and lgkmcnt(7) on gfx11.
gpu.module @litmus [#rocdl.target<chip = "gfx1100">] {
  gpu.func @waitcnt_by_chip(%out: memref<?xi32, 1>) workgroup(%lds: memref<64xi32, 3>)
      kernel attributes {known_block_size = array<i32: 64, 1, 1>} {
    %c32 = arith.constant 32 : index
    %t = gpu.thread_id x
    %v = arith.index_cast %t : index to i32
    %peer = arith.xori %t, %c32 : index
    memref.store %v, %lds[%t] : memref<64xi32, 3>
    rocdl.s.waitcnt 49279
    rocdl.s.barrier
    %x = memref.load %lds[%peer] : memref<64xi32, 3>
    memref.store %x, %out[%t] : memref<?xi32, 1>
    gpu.return
  }
}
