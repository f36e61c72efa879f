//! Programs that would touch a buffer in flight, and so must not compile.
//!
//! Stable rustdoc does not check error codes. So each program is also compiled without its one
//! offending line, which shows that this line is the reason.

macro_rules! refused {
    ($($name:ident: $code:literal { $before:literal, $offence:literal, $after:literal })*) => {$(
        #[doc = concat!(
            "```compile_fail,", $code, "\n", refused!(@set_up), $before, "\n", $offence, "\n", $after,
            "\n```\n\n```no_run\n", refused!(@set_up), $before, "\n", $after, "\n```",
        )]
        mod $name {}
    )*};
    (@set_up) => {
        "let worker = tagwire::Context::new().unwrap().worker().unwrap();
        let peer = worker.connect(&worker.address()).unwrap();
        let mut buffer = vec![0_u8; 8];\n"
    };
}

refused! {
    reading_what_a_request_owns: "E0382" {
        "let request = worker.irecv(1, buffer);", "let first = buffer[0];", "request.wait();"
    }
    lending_a_borrow_to_a_request: "E0597" {
        "", "std::mem::forget(peer.isend(1, &buffer));", ""
    }
    lending_an_array_that_moves_with_its_request: "E0277" {
        "", "worker.irecv(1, [0_u8; 8]);", ""
    }
    receiving_into_shared_memory: "E0277" {
        "let shared = std::sync::Arc::new(buffer);", "worker.irecv(1, shared.clone());", ""
    }
    reading_during_a_scoped_receive: "E0502" {
        "worker.scope(|scope| { scope.irecv(1, &mut buffer);", "let first = buffer[0];", "});"
    }
    writing_during_a_scoped_send: "E0502" {
        "worker.scope(|scope| { scope.isend(&peer, 1, &buffer);", "buffer[0] = 1;", "});"
    }
    freeing_after_forgetting_a_scoped_send: "E0505" {
        "worker.scope(|scope| { std::mem::forget(scope.isend(&peer, 1, &buffer));", "drop(buffer);", "});"
    }
    receiving_twice_into_one_buffer: "E0499" {
        "worker.scope(|scope| { scope.irecv(1, &mut buffer);", "scope.irecv(2, &mut buffer);", "});"
    }
    lending_what_dies_before_the_scope_ends: "E0597" {
        "worker.scope(|scope| { let inner = [0_u8; 8];", "scope.isend(&peer, 1, &inner);", "});"
    }
    carrying_an_operation_out_of_its_scope: "E0521" {
        "let mut kept = Vec::<tagwire::Pending>::new(); worker.scope(|scope| {",
        "kept.push(scope.irecv(1, &mut buffer));", "});"
    }
    receiving_a_type_that_not_all_bytes_make: "E0277" {
        "", "worker.recv(1, &mut [false; 8]);", ""
    }
    sending_padding: "E0277" {
        "", "peer.send(1, &[(1_u8, 2_u32)]);", ""
    }
    making_a_raw_buffer_in_safe_code: "E0133" {
        "", "tagwire::buffer::RawBuffer::new(buffer.as_ptr(), 8);", ""
    }
    moving_a_local_request_to_another_thread: "E0277" {
        "let request = worker.irecv(1, buffer);", "std::thread::spawn(move || drop(request));", ""
    }
}
