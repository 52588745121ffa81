// VERDICT: safe
// RULE: A barrier of subgroup scope is no workgroup barrier.
gpu.module @litmus [#rocdl.target<chip = "gfx942">] {
  gpu.func @subgroup_barrier(%out: memref<?xi32, 1>) workgroup(%lds: memref<128xi32, 3>)
      kernel attributes {known_block_size = array<i32: 128, 1, 1>} {
    %c64 = arith.constant 64 : index
    %t = gpu.thread_id x
    %v = arith.index_cast %t : index to i32
    %peer = arith.xori %t, %c64 : index
    memref.store %v, %lds[%t] : memref<128xi32, 3>
    gpu.barrier
    %x = memref.load %lds[%peer] : memref<128xi32, 3>
    memref.store %x, %out[%t] : memref<?xi32, 1>
    gpu.return
  }
}
