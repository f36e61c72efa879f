//! Ranges, local memory, values and build options.

use tagwire_sycl::{Buffer, LocalAccessor, NdRange, Program, Result, Value, Vector};

use crate::harness::{Rig, Suite, tests};
use crate::native::Native;

pub(crate) fn add<B: Native>(suite: &mut Suite<'_, B>) {
    tests!(suite.add:
        exactly_the_range_runs,
        local_accessors_are_aligned_and_apart,
        structs_and_vectors_pass_by_value,
        build_options_reach_the_compiler,
    );
}

fn exactly_the_range_runs<B: Native>(rig: &Rig<B>) -> Result<()> {
    const SOURCE: &str = "
        KERNEL count(GLOBAL unsigned *visits, GLOBAL unsigned *shape) {
            size_t at = ID(0) + SIZE(0) * (ID(1) + SIZE(1) * ID(2));
            visits[at] += 1;
            if (at == 0) for (int d = 0; d < 3; d++) shape[d] = SIZE(d), shape[3 + d] = LOCAL_SIZE(d);
        }";
    let count = rig.program(SOURCE)?.kernel("count")?;
    let table = [
        (NdRange::from(1031), [1031, 1, 1], None),
        (NdRange::from([30, 21]), [30, 21, 1], None),
        (NdRange::from([3, 1, 200]), [3, 1, 200], None),
        (NdRange::new([8, 6, 4], [4, 3, 2]), [8, 6, 4], Some([4, 3, 2])),
    ];
    for (range, global, local) in table {
        let (visits, shape) =
            (Buffer::<u32, B>::zeroed(&rig.context, 2048)?, Buffer::zeroed(&rig.context, 2)?);
        // SAFETY: every range is smaller than `visits`, and `shape` has six words.
        unsafe { rig.queue.parallel_for(range, &count, &[&visits.read_write(), &shape.write()]) }?;
        let shape: [[u32; 3]; 2] = shape.host_read()?[..].try_into().unwrap();
        assert_eq!(shape, [global, local.unwrap_or(shape[1])]);
        let items: u32 = global.iter().product();
        assert_eq!(*visits.host_read()?, Vec::from_iter((0..2048).map(|at| u32::from(at < items))));
    }
    Ok(())
}

fn local_accessors_are_aligned_and_apart<B: Native>(rig: &Rig<B>) -> Result<()> {
    const SOURCE: &str = "
        KERNEL sum(LOCAL_ACCESSOR(char) small, LOCAL_ACCESSOR(long) large, GLOBAL long *sums) {
            LOCAL char *a = small;
            LOCAL long *b = large;
            a[LOCAL_ID(0)] = 1;
            b[LOCAL_ID(0)] = 100 * ID(0);
            BARRIER;
            long total = (size_t)b % sizeof(long) * 1000000;
            for (int i = 0; i < 3; i++) total += a[i] + b[i];
            sums[ID(0)] = total;
        }";
    let (sum, sums) =
        (rig.program(SOURCE)?.kernel("sum")?, Buffer::<i64, B>::zeroed(&rig.context, 6)?);
    let (small, large) = (LocalAccessor::<i8>::new(3), LocalAccessor::<i64>::new(3));
    // SAFETY: groups of three use three elements of each, and there are six sums.
    unsafe {
        rig.queue.parallel_for(NdRange::new([6], [3]), &sum, &[&small, &large, &sums.write()])
    }?;
    assert_eq!(*sums.host_read()?, [303, 303, 303, 1203, 1203, 1203]);
    Ok(())
}

fn structs_and_vectors_pass_by_value<B: Native>(rig: &Rig<B>) -> Result<()> {
    const SOURCE: &str = "
        typedef struct { char small; long large; } Pair;
        KERNEL unpack(char first, Pair pair, int4 vector, float last, GLOBAL long *out) {
            out[0] = first, out[1] = pair.small, out[2] = pair.large, out[3] = vector.w, out[4] = last;
        }";
    #[derive(Clone, Copy)]
    #[repr(C)]
    struct Pair(i8, i64);

    let (unpack, out) =
        (rig.program(SOURCE)?.kernel("unpack")?, Buffer::<i64, B>::zeroed(&rig.context, 5)?);
    let (pair, vector) = (Value(Pair(2, -1 << 40)), Value(Vector::from([0, 0, 0, 4_i32])));
    // SAFETY: the types match, and there are five elements.
    unsafe { rig.queue.single_task(&unpack, &[&1_i8, &pair, &vector, &5_f32, &out.write()]) }?;
    assert_eq!(*out.host_read()?, [1, 2, -1 << 40, 4, 5]);
    Ok(())
}

fn build_options_reach_the_compiler<B: Native>(rig: &Rig<B>) -> Result<()> {
    let source = format!("{}\nKERNEL set(GLOBAL int *out) {{ *out = A * B; }}", B::DIALECT);
    let set = Program::build(&rig.context, &source, &["-DA=6", "-DB=7"])?.kernel("set")?;
    let out = Buffer::<i32, B>::zeroed(&rig.context, 1)?;
    // SAFETY: there is one element.
    unsafe { rig.queue.single_task(&set, &[&out.write()]) }?;
    assert_eq!(*out.host_read()?, [42]);
    Ok(())
}
