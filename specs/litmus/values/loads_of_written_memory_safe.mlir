// VERDICT: safe
// RULE: Two waves' loads of one address agree only where the kernel cannot write that memory.
gpu.module @litmus [#rocdl.target<chip = "gfx942">] {
  gpu.func @loads_of_written_memory(%in: memref<?xi32, 1>) workgroup(%lds: memref<128xi32, 3>)
      kernel attributes {known_block_size = array<i32: 128, 1, 1>} {
    %c0 = arith.constant 0 : index
    %y = memref.load %in[%c0] : memref<?xi32, 1>
    memref.store %y, %lds[%c0] : memref<128xi32, 3>
    gpu.return
  }
}
