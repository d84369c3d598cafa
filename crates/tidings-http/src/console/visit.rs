//! Signing in by a link or with an operator key, signing out, and choosing a theme and a time zone.
//!
//! Each of these ends in a cookie. A signed-in browser's cookie holds a pass, which stands in for
//! its key or session.

use axum::http::header;
use jiff::tz::TimeZone;
use secrecy::ExposeSecret;
use tidings_operations::credentials::passes::LinkState;

use super::{frame::Theme, prelude::*, site::ConsoleCookie};
use crate::problem::Problem;

/// The path of a sign-in link, below the console's root.
pub const LINK_PATH: &str = "/enter";

pub fn routes() -> Routes {
    Routes::new()
        .route("/", get(home))
        .route(LINK_PATH, get(link_page).post(follow_link))
        .route("/sign-in", get(sign_in_page).post(sign_in))
        .route("/sign-out", post(sign_out))
        .route("/signed-out", get(signed_out_page))
        .route("/preferences", post(save_preferences))
}

/// Asks for an operator key.
#[derive(Template)]
#[template(path = "sign_in.html")]
struct SignInPage<'a> {
    frame: &'a Frame,
    form: &'a Form,
}

/// Asks the browser to follow a sign-in link.
#[derive(Template)]
#[template(path = "enter.html")]
struct LinkPage<'a> {
    frame: &'a Frame,
}

/// Sends a customer back to the operator's application, since a customer has no key to type.
#[derive(Template)]
#[template(path = "signed_out.html")]
struct SignedOutPage<'a> {
    frame: &'a Frame,
    reason: &'a str,
    /// The page to return to after signing in, or empty if there is none.
    next: &'a str,
}

/// The page for a request that was rejected because the browser is not signed in.
pub fn ask_to_sign_in(frame: &Frame, problem: &Problem) -> Response {
    let can_return_here = frame.is_read && frame.path != LINK_PATH;
    let next = if can_return_here {
        frame.here()
    } else {
        String::new()
    };

    if frame.path.starts_with("/operator") {
        let form = Form::default().with("next", next);
        return frame.show("Sign in", SignInPage { frame, form: &form });
    }
    let template = SignedOutPage {
        frame,
        reason: &problem.detail,
        next: &next,
    };
    frame.show("Signed out", template)
}

/// Redirects the visitor to their own part of the console, or to sign in.
pub async fn home(frame: Frame) -> HttpResult<Response> {
    if frame.caller.is_none() {
        return Ok(frame.redirect("/sign-in"));
    }
    if frame.is_operator() {
        return Ok(frame.redirect("/operator/overview"));
    }

    let permit = frame.within().await?;
    let organization = frame.services.organizations.summary(permit).await?;
    Ok(frame.redirect(&format!("/o/{}", organization.id)))
}

/// Shows a page that posts to the link's own URL. Chats and mail scanners fetch links, so fetching
/// one must not spend it.
async fn link_page(frame: Frame) -> HttpResult<Response> {
    let passes = &frame.services.passes;
    let token = frame.query.get("token");
    match passes.inspect_link(token, frame.caller.as_ref()).await? {
        LinkState::Unused => Ok(frame.show("Sign in", LinkPage { frame: &frame })),
        LinkState::UsedHere => {
            let mut response = redirect_home(&frame);
            set_theme(&frame, &mut response, &frame.query);
            Ok(response)
        }
    }
}

async fn follow_link(frame: Frame) -> HttpResult<Response> {
    let passes = &frame.services.passes;
    let token = frame.query.get("token");
    let new_pass = passes.follow_link(token, frame.caller.as_ref()).await?;

    let mut response = redirect_home(&frame);
    if let Some(pass) = new_pass {
        set_cookie(
            &frame,
            &mut response,
            ConsoleCookie::Pass,
            pass.expose_secret(),
        );
    }
    set_theme(&frame, &mut response, &frame.query);
    Ok(response)
}

async fn sign_in_page(frame: Frame) -> Response {
    let form = without_key(frame.query.clone());
    let template = SignInPage {
        frame: &frame,
        form: &form,
    };
    frame.show("Sign in", template)
}

async fn sign_in(frame: Frame, form: Form) -> HttpResult<Response> {
    match frame.services.passes.sign_in(form.get("key")).await {
        Ok(pass) => {
            let mut response = frame.redirect(form.get("next"));
            set_cookie(
                &frame,
                &mut response,
                ConsoleCookie::Pass,
                pass.expose_secret(),
            );
            Ok(response)
        }
        Err(error) => {
            let form = without_key(form).with_error(error)?;
            let template = SignInPage {
                frame: &frame,
                form: &form,
            };
            Ok(frame.show_form("Sign in", &form, template))
        }
    }
}

async fn sign_out(frame: Frame) -> HttpResult<Response> {
    if frame.caller.is_some()
        && let Some(pass) = &frame.pass
    {
        frame.services.passes.sign_out(pass).await?;
    }

    let next = if frame.is_operator() {
        "/sign-in"
    } else {
        "/signed-out"
    };
    let mut response = frame.redirect(next);
    set_cookie(&frame, &mut response, ConsoleCookie::Pass, "");
    Ok(response)
}

async fn signed_out_page(frame: Frame) -> Response {
    let template = SignedOutPage {
        frame: &frame,
        reason: "You have signed out",
        next: "",
    };
    frame.show("Signed out", template)
}

/// Stores the theme and the time zone in cookies. A value that is missing or unknown is ignored.
async fn save_preferences(frame: Frame, form: Form) -> Response {
    let mut response = frame.redirect(form.get("next"));
    set_theme(&frame, &mut response, &form);
    if let Ok(zone) = TimeZone::get(form.get("zone"))
        && let Some(name) = zone.iana_name()
    {
        set_cookie(&frame, &mut response, ConsoleCookie::Zone, name);
    }
    response
}

fn redirect_home(frame: &Frame) -> Response {
    frame.redirect("")
}

/// Empties the form's key, so that it is never written into a page.
fn without_key(form: Form) -> Form {
    form.with("key", "")
}

/// Sets the theme's cookie, if `form` names a theme.
fn set_theme(frame: &Frame, response: &mut Response, form: &Form) {
    if let Ok(theme) = form.get("theme").parse::<Theme>() {
        set_cookie(frame, response, ConsoleCookie::Theme, theme.as_str());
    }
}

/// Sets a cookie, or removes it if `value` is empty.
fn set_cookie(frame: &Frame, response: &mut Response, cookie: ConsoleCookie, value: &str) {
    if let Some(header_value) = frame.site.cookie(cookie, value) {
        response
            .headers_mut()
            .append(header::SET_COOKIE, header_value);
    }
}
