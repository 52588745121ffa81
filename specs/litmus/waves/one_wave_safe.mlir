// VERDICT: safe
// RULE: A workgroup of one wave has no second wave to race with.
gpu.module @litmus [#rocdl.target<chip = "gfx942">] {
  gpu.func @one_wave(%out: memref<?xi32, 1>) workgroup(%lds: memref<128xi32, 3>)
      kernel attributes {known_block_size = array<i32: 64, 1, 1>} {
    %c63 = arith.constant 63 : index
    %t = gpu.thread_id x
    %v = arith.index_cast %t : index to i32
    memref.store %v, %lds[%t] : memref<128xi32, 3>
    %far = arith.subi %c63, %t : index
    %x = memref.load %lds[%far] : memref<128xi32, 3>
    memref.store %x, %out[%t] : memref<?xi32, 1>
    gpu.return
  }
}
