// VERDICT: safe
// ASSUMES: exit
// RULE: On gfx12 a proof that needs an exit to complete an access lists that as an assumption.
gpu.module @litmus [#rocdl.target<chip = "gfx1200">] {
  gpu.func @exit_on_gfx12(%out: memref<?xi32, 1>) workgroup(%lds: memref<64xi32, 3>)
      kernel attributes {known_block_size = array<i32: 64, 1, 1>} {
    %c32 = arith.constant 32 : index
    %t = gpu.thread_id x
    %v = arith.index_cast %t : index to i32
    %peer = arith.xori %t, %c32 : index
    %wave0 = arith.cmpi ult, %t, %c32 : index
    scf.if %wave0 {
      memref.store %v, %lds[%t] : memref<64xi32, 3>
    } else {
      gpu.barrier
      %x = memref.load %lds[%peer] : memref<64xi32, 3>
      memref.store %x, %out[%t] : memref<?xi32, 1>
    }
    gpu.return
  }
}
