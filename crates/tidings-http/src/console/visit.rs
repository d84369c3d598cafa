//! Coming and going: links, the operator's key, signing out, and a visitor's theme and time zone.

use axum::http::header;
use jiff::tz::TimeZone;
use secrecy::ExposeSecret;
use tidings_operations::credentials::passes::LinkState;

use super::{frame::Theme, prelude::*, site::Kept};
use crate::problem::Problem;

/// The path of a sign-in link, below the console's root.
pub const LINK_PATH: &str = "/enter";

pub fn routes() -> Routes {
    Routes::new()
        .route("/", get(home))
        .route(LINK_PATH, get(link_page).post(enter))
        .route("/sign-in", get(sign_in_page).post(sign_in))
        .route("/sign-out", post(sign_out))
        .route("/signed-out", get(signed_out))
        .route("/preferences", post(prefer))
}

#[derive(Template)]
#[template(path = "sign_in.html")]
struct SignIn<'a> {
    frame: &'a Frame,
    form: &'a Form,
}

#[derive(Template)]
#[template(path = "enter.html")]
struct Enter<'a> {
    frame: &'a Frame,
}

/// For a customer, who has no key to type.
#[derive(Template)]
#[template(path = "signed_out.html")]
struct SignedOut<'a> {
    frame: &'a Frame,
    why: &'a str,
    next: &'a str,
}

fn keep(frame: &Frame, mut response: Response, kept: Kept, value: &str) -> Response {
    frame
        .site
        .cookie(kept, value)
        .into_iter()
        .for_each(|cookie| _ = response.headers_mut().append(header::SET_COOKIE, cookie));
    response
}

pub fn ask_to_sign_in(frame: &Frame, problem: &Problem) -> Response {
    let next = if frame.is_read && frame.path != LINK_PATH {
        frame.here()
    } else {
        String::new()
    };
    if frame.path.starts_with("/operator") {
        return frame.show(
            "Sign in",
            SignIn {
                frame,
                form: &Form::default().with("next", next),
            },
        );
    }
    frame.show(
        "Signed out",
        SignedOut {
            frame,
            why: &problem.detail,
            next: &next,
        },
    )
}

pub async fn home(frame: Frame) -> HttpResult<Response> {
    Ok(match &frame.caller {
        None => frame.redirect("/sign-in"),
        Some(_) if frame.is_operator() => frame.redirect("/operator/overview"),
        Some(_) => frame.redirect(&format!(
            "/o/{}",
            frame
                .services
                .organizations
                .standing(frame.within().await?)
                .await?
                .id
        )),
    })
}

/// Chats and mail scanners fetch links, so fetching one spends nothing. Its page posts to the same
/// URL.
async fn link_page(frame: Frame) -> HttpResult<Response> {
    Ok(
        match frame
            .services
            .passes
            .inspect_link(frame.query.get("token"), frame.caller.as_ref())
            .await?
        {
            LinkState::Unused => frame.show("Sign in", Enter { frame: &frame }),
            LinkState::UsedHere => with_theme(&frame, frame.redirect(""), &frame.query),
        },
    )
}

async fn enter(frame: Frame) -> HttpResult<Response> {
    let mut response = frame.redirect("");
    if let Some(pass) = frame
        .services
        .passes
        .follow_link(frame.query.get("token"), frame.caller.as_ref())
        .await?
    {
        response = keep(&frame, response, Kept::Pass, pass.expose_secret());
    }
    Ok(with_theme(&frame, response, &frame.query))
}

async fn sign_in_page(frame: Frame) -> Response {
    frame.show(
        "Sign in",
        SignIn {
            frame: &frame,
            form: &frame.query.clone().with("key", ""),
        },
    )
}

async fn sign_in(frame: Frame, form: Form) -> HttpResult<Response> {
    match frame.services.passes.sign_in(form.get("key")).await {
        Ok(pass) => Ok(keep(
            &frame,
            frame.redirect(form.get("next")),
            Kept::Pass,
            pass.expose_secret(),
        )),
        Err(error) => {
            let form = &form.with("key", "").refused(error)?;
            Ok(frame.show_form(
                "Sign in",
                form,
                SignIn {
                    frame: &frame,
                    form,
                },
            ))
        }
    }
}

async fn sign_out(frame: Frame) -> HttpResult<Response> {
    if let Some(pass) = frame.pass.as_ref().filter(|_| frame.caller.is_some()) {
        frame.services.passes.sign_out(pass).await?;
    }
    let after = if frame.is_operator() {
        "/sign-in"
    } else {
        "/signed-out"
    };
    Ok(keep(&frame, frame.redirect(after), Kept::Pass, ""))
}

async fn signed_out(frame: Frame) -> Response {
    frame.show(
        "Signed out",
        SignedOut {
            frame: &frame,
            why: "You have signed out",
            next: "",
        },
    )
}

fn with_theme(frame: &Frame, response: Response, given: &Form) -> Response {
    match given.get("theme").parse::<Theme>() {
        Ok(theme) => keep(frame, response, Kept::Theme, theme.as_str()),
        Err(_) => response,
    }
}

async fn prefer(frame: Frame, form: Form) -> Response {
    let response = with_theme(&frame, frame.redirect(form.get("next")), &form);
    match TimeZone::get(form.get("zone"))
        .ok()
        .as_ref()
        .and_then(TimeZone::iana_name)
    {
        Some(zone) => keep(&frame, response, Kept::Zone, zone),
        None => response,
    }
}
