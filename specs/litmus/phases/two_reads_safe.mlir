// VERDICT: safe
// RULE: Two reads do not conflict.
gpu.module @litmus [#rocdl.target<chip = "gfx942">] {
  gpu.func @two_reads(%out: memref<?xi32, 1>) workgroup(%lds: memref<128xi32, 3>)
      kernel attributes {known_block_size = array<i32: 128, 1, 1>} {
    %c64 = arith.constant 64 : index
    %t = gpu.thread_id x
    %peer = arith.xori %t, %c64 : index
    %x = memref.load %lds[%t] : memref<128xi32, 3>
    memref.store %x, %out[%t] : memref<?xi32, 1>
    %x1 = memref.load %lds[%peer] : memref<128xi32, 3>
    memref.store %x1, %out[%t] : memref<?xi32, 1>
    gpu.return
  }
}
