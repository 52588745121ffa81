// VERDICT: safe
// RULE: On gfx908 LLVM waits for everything before rocdl.s.barrier; on gfx90a it does not.
gpu.module @litmus [#rocdl.target<chip = "gfx908">] {
  gpu.func @gfx908_waits(%out: memref<?xi32, 1>) workgroup(%lds: memref<128xi32, 3>)
      kernel attributes {known_block_size = array<i32: 128, 1, 1>} {
    %c64 = arith.constant 64 : index
    %t = gpu.thread_id x
    %v = arith.index_cast %t : index to i32
    %peer = arith.xori %t, %c64 : index
    memref.store %v, %lds[%t] : memref<128xi32, 3>
    rocdl.s.barrier
    %x = memref.load %lds[%peer] : memref<128xi32, 3>
    memref.store %x, %out[%t] : memref<?xi32, 1>
    gpu.return
  }
}
