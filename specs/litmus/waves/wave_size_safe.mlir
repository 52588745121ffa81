// VERDICT: safe
// RULE: Threads 32 apart share a wave of 64 lanes, but not a wave of 32.
gpu.module @litmus [#rocdl.target<chip = "gfx1100", features = "+wavefrontsize64">] {
  gpu.func @wave_size(%out: memref<?xi32, 1>) workgroup(%lds: memref<64xi32, 3>)
      kernel attributes {known_block_size = array<i32: 64, 1, 1>} {
    %c32 = arith.constant 32 : index
    %t = gpu.thread_id x
    %v = arith.index_cast %t : index to i32
    %peer = arith.xori %t, %c32 : index
    memref.store %v, %lds[%t] : memref<64xi32, 3>
    %x = memref.load %lds[%peer] : memref<64xi32, 3>
    memref.store %x, %out[%t] : memref<?xi32, 1>
    gpu.return
  }
}
