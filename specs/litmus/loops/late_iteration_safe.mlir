// VERDICT: safe
// RULE: Safe means safe in every iteration, not only in the first few.
gpu.module @litmus [#rocdl.target<chip = "gfx942">] {
  gpu.func @late_iteration(%out: memref<?xi32, 1>) workgroup(%lds: memref<128xi32, 3>)
      kernel attributes {known_block_size = array<i32: 128, 1, 1>} {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %c64 = arith.constant 64 : index
    %c300 = arith.constant 300 : index
    %t = gpu.thread_id x
    %v = arith.index_cast %t : index to i32
    %peer = arith.xori %t, %c64 : index
    scf.for %i = %c0 to %c300 step %c1 {
      %late = arith.cmpi eq, %i, %c300 : index
      %from = arith.select %late, %peer, %t : index
      memref.store %v, %lds[%t] : memref<128xi32, 3>
      %x = memref.load %lds[%from] : memref<128xi32, 3>
      memref.store %x, %out[%t] : memref<?xi32, 1>
      gpu.barrier
    }
    gpu.return
  }
}
