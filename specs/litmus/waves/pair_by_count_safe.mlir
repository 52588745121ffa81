// VERDICT: safe
// RULE: Barriers pair by count, wherever they stand in the program.
gpu.module @litmus [#rocdl.target<chip = "gfx942">] {
  gpu.func @pair_by_count(%out: memref<?xi32, 1>) workgroup(%lds: memref<128xi32, 3>)
      kernel attributes {known_block_size = array<i32: 128, 1, 1>} {
    %c64 = arith.constant 64 : index
    %t = gpu.thread_id x
    %v = arith.index_cast %t : index to i32
    %peer = arith.xori %t, %c64 : index
    %wave0 = arith.cmpi ult, %t, %c64 : index
    scf.if %wave0 {
      memref.store %v, %lds[%t] : memref<128xi32, 3>
      gpu.barrier
    } else {
      gpu.barrier
      %x = memref.load %lds[%peer] : memref<128xi32, 3>
      memref.store %x, %out[%t] : memref<?xi32, 1>
    }
    gpu.return
  }
}
